"""Why a result is as it is. `Result` and `EGraph` are the way in."""
