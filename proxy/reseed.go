package proxy

import (
	"time"

	"go.uber.org/zap"
)

const reseedPause = 2 * time.Second

// reseed starts again from the URI after discovery has dropped every server, as
// it does when the only seed runs as a standalone for a while. The
// specification's topology would stay empty for good.
func (c *cluster) reseed(d *deployment) {
	for {
		select {
		case <-time.After(reseedPause):
		case <-d.ctx.Done():
			return
		}
		if c.replace(d) {
			return
		}
	}
}

func (c *cluster) replace(d *deployment) (done bool) {
	c.proxy.reloading.Lock()
	defer c.proxy.reloading.Unlock()
	v := c.view.Load()
	if v.deployment != d || v.leaving {
		return true
	}
	next, err := discover(c, v.config.Upstream)
	if err != nil {
		c.log.Warn("cannot start discovery again", zap.Error(err))
		return false
	}
	next.clock, next.pins = d.clock, d.pins
	next.start()
	c.reconfigure(v.config, next)
	return true
}
