"""What is trained on, and with which losses."""
