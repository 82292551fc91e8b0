package config

// Sealed carries a Config through the public API. Programs outside this module
// cannot open it, so Config's fields are free to change.
type Sealed struct{ config *Config }

// Seal wraps a Config that has been checked.
func Seal(c *Config) Sealed { return Sealed{c} }

// Unseal returns nil for the zero Sealed.
func Unseal(s Sealed) *Config { return s.config }
