"""OpenVINO IR: versions 10 and 11, and the legacy versions 2 to 7, which OpenVINO itself no longer opens."""
