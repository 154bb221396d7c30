# For dpkg, ~ sorts before a release and + after it: v1.2.0-rc.1-3-gabc1234 becomes 1.2.0~rc.1+3.gabc1234.
s/^v//
s/-([0-9]+)-(g[0-9a-f]+)(-dirty)?$/+\1.\2\3/
s/-dirty$/+dirty/
s/^([0-9.]+)-/\1~/
s/-/./g
