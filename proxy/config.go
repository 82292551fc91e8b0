package proxy

import (
	"errors"

	"github.com/mongoroute/mongoroute/internal/config"
)

// Config is a checked config file, as ParseConfig makes it.
type Config = config.Sealed

// ParseConfig reads the contents of a config file. Relative paths in it start at
// the working directory. Its admin, log.level and log.format keys are for the
// mongoroute command, and have no effect here.
func ParseConfig(data []byte) (Config, error) {
	cfg, err := config.Parse("config", data)
	if err != nil {
		return Config{}, err
	}
	return config.Seal(cfg), nil
}

var errNoConfig = errors.New("the config is empty: make one with ParseConfig")
