package mongotest

import (
	"context"
	"path/filepath"
)

// OldVersion is a server that still speaks the old opcodes, to compare the proxy's translation with.
const OldVersion = "4.2.15"

// OldPyMongo returns a Python with PyMongo 3.2.
func OldPyMongo(ctx context.Context) (Interpreter, error) {
	bin, err := Conda(ctx, "pymongo-3.2", "pymongo=3.2.2", "python=2.7")
	return Interpreter{Path: filepath.Join(bin, "python"), Env: []string{"PYTHONNOUSERSITE=1", "PYTHONPATH="}}, err
}

// OldNodeDrivers returns a Node.js with the drivers 2.2 and 3.7, as the modules mongodb2 and mongodb3.
func OldNodeDrivers(ctx context.Context) (Interpreter, error) {
	return nodeWith(ctx, "node-old-drivers", "oldnode")
}
