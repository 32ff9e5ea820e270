"""Call, stop, reconcile, recover. The only code that dispatches calls or writes outcomes."""
