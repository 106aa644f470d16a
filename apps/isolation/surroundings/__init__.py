"""What a check through the tenants' endpoint cannot see: the network, the operator's word, and the neighbours' load."""
