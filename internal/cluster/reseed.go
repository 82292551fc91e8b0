package cluster

import (
	"time"

	"go.uber.org/zap"
)

const reseedPause = 2 * time.Second

// reseed starts again from the URI after discovery has dropped every server, as
// it does when the only seed runs as a standalone for a while. The
// specification's topology would stay empty for good.
func (c *Cluster) reseed(d *Deployment) {
	for {
		select {
		case <-time.After(reseedPause):
		case <-d.Ctx.Done():
			return
		}
		if c.replace(d, false) {
			return
		}
	}
}

// replace discovers the same URI again. Nothing is carried over to a set that was rebuilt.
func (c *Cluster) replace(d *Deployment, rebuilt bool) (done bool) {
	c.Instance.Reloading.Lock()
	defer c.Instance.Reloading.Unlock()
	v := c.View()
	if v.Deployment != d || v.Draining {
		return true
	}
	next, err := c.Discover(v.Config)
	if err != nil {
		c.Log.Warn("cannot start discovery again", zap.Error(err))
		return false
	}
	if rebuilt {
		next.beginHistory(v)
	} else {
		next.Clock, next.FormerStreams, next.Memory, next.reseededFor = d.Clock, d.FormerStreams, d.Memory, v.Discovered.String()
	}
	next.start()
	c.Reconfigure(v.Config, next)
	return true
}
