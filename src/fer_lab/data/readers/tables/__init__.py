"""The steps by which `data=table` turns a CSV or xlsx file into samples."""
