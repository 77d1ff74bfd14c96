"""Run repros on other releases of torch, and say which of them have a bug."""
