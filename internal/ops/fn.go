package ops

// Fn identifies a primitive operation: one that makes exactly one graph node.
type Fn uint16
