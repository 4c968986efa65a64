"""Dataset readers, one per layout on disk. Each implements `fer_lab.data.samples.Reader`."""
