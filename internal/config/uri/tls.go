package uri

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/ocsp"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
)

// ocspTimeout bounds the wait for an OCSP responder. One that does not answer
// does not fail the connection.
const ocspTimeout = 5 * time.Second

var ocspCache = ocsp.NewCache()

// TLSConfig returns the settings for one new connection to address, or nil if
// TLS is off. It reads the certificate files, so that renewed ones take effect:
// call it for each connection, off the event loop, as the handshake is too.
func (o *Options) TLSConfig(address string) (*tls.Config, error) {
	if !o.TLS.Enabled {
		return nil, nil
	}
	loaded, err := o.files.Config()
	if loaded == nil {
		return nil, err
	}
	if err != nil && o.TLS.OnBadRenewal != nil {
		o.TLS.OnBadRenewal(err)
	}
	config := loaded.Clone()
	config.ServerName = serverName(address)
	if o.TLS.Presented != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return o.TLS.Presented, nil }
	}
	config.InsecureSkipVerify = o.TLS.AllowInvalidCertificates || o.TLS.AllowInvalidHostnames
	if !o.TLS.AllowInvalidCertificates {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if err := o.TLS.verify(state, loaded.RootCAs); err != nil {
				// As crypto/tls reports its own verdicts, so that discovery does not take this for overload.
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		}
	}
	return config, nil
}

// CertificateExpiry returns the zero time if the proxy has no client certificate.
func (o *Options) CertificateExpiry() time.Time {
	if o.files == nil {
		return time.Time{}
	}
	return o.files.Expiry()
}

func serverName(address string) string {
	if wire.IsSocket(address) {
		return "localhost"
	}
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return address
}

// verify adds what crypto/tls leaves out: the chain, when it was set to skip
// the host name and so skipped both, and revocation.
func (t *TLS) verify(state tls.ConnectionState, roots *x509.CertPool) (err error) {
	if t.AllowInvalidHostnames {
		state.VerifiedChains, err = verifyChain(state.PeerCertificates, roots)
		if err != nil {
			return err
		}
	}
	if t.DisableRevocationCheck {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), ocspTimeout)
	defer cancel()
	return ocsp.Verify(ctx, state, &ocsp.VerifyOptions{
		Cache:                   ocspCache,
		DisableEndpointChecking: t.DisableOCSPEndpointCheck,
		HTTPClient:              http.DefaultClient,
	})
}

func verifyChain(presented []*x509.Certificate, roots *x509.CertPool) ([][]*x509.Certificate, error) {
	intermediates := x509.NewCertPool()
	for _, certificate := range presented[1:] {
		intermediates.AddCert(certificate)
	}
	return presented[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
}
