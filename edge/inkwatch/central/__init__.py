"""The central server, which collects every station's results and serves them to reviewers."""
