command -v python3 >/dev/null || { echo "python3 is not installed" >&2; exit 77; }
PYTHONPATH=api/python/src exec python3 -B tests/conformance/drivers/python/driver.py blocking
