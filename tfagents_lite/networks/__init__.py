"""Networks: observation -> encoder -> memory -> hidden layers -> outputs."""
