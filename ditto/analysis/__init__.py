"""Why a model loops: self-reinforcement, neurons and heads."""
