# Settings for ruche.service. The keys are the flags in "ruche serve --help".
# Prepare the folder with "ruche admin init" or "ruche admin join" before the first start.

# The unit can write only here. For another folder, add it to the unit's ReadWritePaths.
data-dir: /var/lib/ruche
log-format: json
