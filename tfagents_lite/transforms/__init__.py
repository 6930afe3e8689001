"""Changes to steps between collection and learning: reward scaling, hindsight and novelty."""
