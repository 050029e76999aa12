"""What upstream changed in and under each topic: what a clean merge and the scan both let through."""
