"""The station daemon: it watches a directory, checks each paper and publishes the results."""
