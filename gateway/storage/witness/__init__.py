"""Where the witness is kept: a folder. `storage.objects` adds S3 and GCS."""
