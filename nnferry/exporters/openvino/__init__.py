"""IR to OpenVINO IR, version 11."""
