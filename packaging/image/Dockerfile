# The image holds the program of a release's archive. Its build context is the folder with the archives:
#   docker build --file packaging/image/Dockerfile --tag ruche dist

FROM scratch AS archive
ARG TARGETARCH
ADD ruche_*_linux_${TARGETARCH}.tar.gz /
# With no shell, this is the way to make an empty folder.
WORKDIR /empty

FROM scratch
COPY --from=archive /ruche_*/ruche /usr/bin/ruche
COPY --from=archive /ruche_*/THIRD-PARTY-NOTICES.txt /usr/share/doc/ruche/
# A new Docker volume takes the owner of the folder that it covers.
COPY --from=archive --chown=65532:65532 /empty /var/lib/ruche
COPY --from=archive --chown=65532:65532 /empty /tmp
USER 65532:65532
ENV PATH=/usr/bin HOME=/tmp
EXPOSE 7420 7421
ENTRYPOINT ["/usr/bin/ruche"]
