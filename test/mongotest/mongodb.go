package mongotest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
)

const (
	// DefaultVersion is installed when no mongod is at hand. Those below work too.
	DefaultVersion = "8.0.23"
	// OldVersion still speaks the old opcodes, to compare the proxy's translation with.
	OldVersion = "4.2.15"
	// MiddleVersion is the last with the old opcodes, from which many applications have yet to upgrade.
	MiddleVersion = "5.0.3"
	// NewVersion can share a replica set with DefaultVersion.
	NewVersion = "8.3.7"
)

// MongoDB is an installed server.
type MongoDB struct {
	Mongod  string
	Version string

	major, minor int
}

// AtLeast reports whether this is the given release or a later one.
func (m MongoDB) AtLeast(major, minor int) bool {
	return m.major > major || m.major == major && m.minor >= minor
}

func (m MongoDB) mongos() (string, error) {
	if path, err := exec.LookPath(filepath.Join(filepath.Dir(m.Mongod), "mongos")); err == nil {
		return path, nil
	}
	if path, err := exec.LookPath("mongos"); err == nil {
		return path, nil
	}
	return "", fmt.Errorf("no mongos beside %s or on PATH: install mongos %s", m.Mongod, m.Version)
}

// FindMongoDB returns the mongod that MONGOROUTE_MONGOD names, else the one on
// PATH, else one from conda-forge. A version, given here or else in
// MONGOROUTE_MONGODB_VERSION, passes over a mongod of any other.
func FindMongoDB(ctx context.Context, version string) (MongoDB, error) {
	version = cmp.Or(version, os.Getenv("MONGOROUTE_MONGODB_VERSION"))
	onPath, _ := exec.LookPath("mongod")
	for _, path := range []string{os.Getenv("MONGOROUTE_MONGOD"), onPath} {
		if path == "" {
			continue
		}
		found, err := identify(ctx, path)
		if err != nil || version == "" || found.Version == version {
			return found, err
		}
	}
	version = cmp.Or(version, DefaultVersion)
	bin, err := Conda(ctx, "mongodb-"+version, "mongodb="+version)
	if err != nil {
		return MongoDB{}, fmt.Errorf("%w\nor install MongoDB %s yourself, and put mongod on PATH or name it in MONGOROUTE_MONGOD", err, version)
	}
	return identify(ctx, filepath.Join(bin, "mongod"))
}

var (
	versionLine = regexp.MustCompile(`db version v((\d+)\.(\d+)\.\d+)`)
	identified  sync.Map // path to MongoDB
)

func identify(ctx context.Context, path string) (MongoDB, error) {
	if known, ok := identified.Load(path); ok {
		return known.(MongoDB), nil
	}
	output, err := exec.CommandContext(ctx, path, "--version").CombinedOutput()
	if err != nil {
		return MongoDB{}, fmt.Errorf("%s does not run (MONGOROUTE_MONGOD can name another mongod): %w\n%s", path, err, output)
	}
	match := versionLine.FindStringSubmatch(string(output))
	if match == nil {
		return MongoDB{}, fmt.Errorf("%s is not a mongod: --version printed %q", path, output)
	}
	found := MongoDB{Mongod: path, Version: match[1]}
	found.major, _ = strconv.Atoi(match[2])
	found.minor, _ = strconv.Atoi(match[3])
	identified.Store(path, found)
	return found, nil
}
