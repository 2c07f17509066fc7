"""Where encrypted chunks are kept: the database, a folder or Redis. `storage.objects` adds S3 and GCS."""
