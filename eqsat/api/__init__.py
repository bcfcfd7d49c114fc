"""`optimize`, its options and its result, and the same steps one at a time."""
