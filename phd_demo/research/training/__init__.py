"""`phd-demo train`: one trainer for each network, and the loop that they share."""
