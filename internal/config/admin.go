package config

import "errors"

// Admin is the HTTP port for metrics, status and steering. It is off unless Address is set.
type Admin struct {
	Address string `key:"address"`
	Token   Secret `key:"token"`
	Pprof   bool   `key:"pprof" default:"false"`
}

// Check normalises Address, and refuses a port that anyone could steer the proxy through.
func (a *Admin) Check() (err error) {
	if a.Address == "" {
		return nil
	}
	if a.Address, err = hostPort(a.Address); err != nil {
		return err
	}
	if a.Token == "" && !IsLoopback(a.Address) {
		return errors.New("is not loopback, so it needs a token: set admin.token or MONGOROUTE_ADMIN_TOKEN")
	}
	return nil
}

func (a *Admin) validate(d *decoder) {
	if err := a.Check(); err != nil {
		d.failf(&a.Address, "%v", err)
	}
}
