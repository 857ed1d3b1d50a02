"""What involves several keys or an operator: labels, groups, peers, mute windows and feedback."""
