"""Defines the MQTT topics, and one typed model for each message, which sender and receiver share."""
