"""One typed function a job. `nnferry` itself exports them."""
