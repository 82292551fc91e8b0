package preflight

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"golang.org/x/sync/errgroup"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/dial"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// trials log in to one server.
type trials struct {
	options *uri.Options
	address string
}

// refusal marks an error that is the server's verdict, where any other is an outage.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func isRefusal(err error) bool {
	return errors.Is(err, auth.ErrRejected) || errors.As(err, new(refusal))
}

func (t *trials) run(ctx context.Context, settings *config.Auth) (result Result, err error) {
	if account := auth.FromURI(t.options); account != nil || settings.Mode == config.AuthNone {
		err := t.connect(ctx, account, func(conn *wire.Conn) (err error) {
			if settings.Mode != config.AuthPassthrough {
				return t.checkRights(ctx, conn, settings.Mode)
			}
			may, err := hasPrivilege(ctx, conn, "replSetStateChange")
			result.NoSwitchover = !may
			return err
		})
		if err != nil && !isRefusal(err) {
			return result, err
		}
		result.Refusal = err
		if account != nil {
			result.Logins = []Login{{Name: "the URI's account", Err: err}}
		}
		if errors.Is(err, auth.ErrRejected) {
			result.Refusal = result.Logins[0].Failure()
		}
	}
	listed, err := t.tryListed(ctx, settings)
	result.Logins = append(result.Logins, listed...)
	if settings.Mode == config.AuthUsers && result.Refusal == nil && !slices.ContainsFunc(listed, func(l Login) bool { return l.Err == nil }) {
		result.Refusal = fmt.Errorf("they accept none of auth.users: %w", listed[0].Failure())
	}
	return result, err
}

// checkRights is for the URI's account, or in mode none for no login.
func (t *trials) checkRights(ctx context.Context, conn *wire.Conn, mode string) error {
	switch mode {
	case config.AuthNone:
		demands, err := auth.DemandsLogin(ctx, conn)
		if demands {
			return refusal{errors.New("they demand logins, and auth.mode is none: remove that key")}
		}
		return err
	case config.AuthLookup:
		return t.checkLookUp(ctx, conn)
	}
	return nil
}

// checkLookUp takes the right to see the users of any one database, since the account's rights can be an allow-list.
func (t *trials) checkLookUp(ctx context.Context, conn *wire.Conn) error {
	lookUp := func(name auth.Name) error {
		reply, err := conn.Command(ctx, auth.LookUpCommand(name, true))
		if err == nil {
			_, err = auth.ParseLookUp(name, reply)
		}
		return err
	}
	err := lookUp(auth.Name{DB: "admin", User: rand.Text()})
	if errors.Is(err, auth.ErrNoViewUser) {
		err = checkViewUser(ctx, conn)
	}
	if err == nil && t.options.AuthMechanism != uri.X509 {
		err = lookUp(auth.Name{DB: t.options.AuthSource, User: t.options.Username})
	}
	if errors.Is(err, auth.ErrHidden) {
		return refusal{err}
	}
	return err
}

func hasPrivilege(ctx context.Context, conn *wire.Conn, action string) (bool, error) {
	reply, err := conn.Command(ctx, bsoncore.NewDocumentBuilder().AppendInt32("connectionStatus", 1).AppendBoolean("showPrivileges", true).AppendString("$db", "admin").Build())
	if err != nil {
		return false, err
	}
	privileges := bsonwalk.Lookup(bsonwalk.Lookup(reply, "authInfo").Document(), "authenticatedUserPrivileges").Array()
	for each := bsonwalk.Fields(privileges); each.Next(); {
		if actions := bsonwalk.Lookup(each.Document(), "actions").Strings(); slices.Contains(actions, action) || slices.Contains(actions, "anyAction") {
			return true, nil
		}
	}
	return false, nil
}

func checkViewUser(ctx context.Context, conn *wire.Conn) error {
	if may, err := hasPrivilege(ctx, conn, "viewUser"); may || err != nil {
		return err
	}
	return refusal{errors.New("the URI's account lacks the viewUser privilege, which auth.mode lookup needs: " +
		"grant it, or take the account out of the URI so that clients' own logins are passed through")}
}

func (t *trials) tryListed(ctx context.Context, settings *config.Auth) ([]Login, error) {
	var logins []Login
	var credentials [][]auth.Credential // any one of each will do
	listed := auth.List(settings.Users)
	for _, name := range slices.SortedFunc(maps.Keys(listed), func(a, b auth.Name) int { return cmp.Compare(a.String(), b.String()) }) {
		logins, credentials = append(logins, Login{Name: name.String(), User: name}), append(credentials, listed[name].Credentials())
	}
	for i, file := range settings.Certificates {
		loaded, _ := settings.Pairs[i].Config() // it has been good once
		logins = append(logins, Login{Name: file, User: auth.Name{DB: auth.External}, File: file})
		credentials = append(credentials, []auth.Credential{auth.Certificate{Pair: &loaded.Certificates[0]}})
	}
	var group errgroup.Group
	group.SetLimit(maxAtOnce)
	for i := range logins {
		group.Go(func() error { return t.try(ctx, &logins[i], credentials[i]) })
	}
	err := group.Wait()
	return logins, err
}

func (t *trials) try(ctx context.Context, l *Login, credentials []auth.Credential) error {
	for _, credential := range credentials {
		trial := auth.NewTrial(l.User, credential, true)
		l.Err = t.connect(ctx, credential, func(conn *wire.Conn) (err error) {
			for reply := []byte(nil); err == nil && trial.Command != nil; {
				reply, err = conn.Command(ctx, trial.Command)
				if err == nil {
					err = trial.Take(reply)
				}
			}
			return err
		})
		l.RestrictionsHidden = trial.Account.RestrictionsHidden
		if !isRefusal(l.Err) {
			return l.Err
		}
	}
	return nil
}

// connect logs in, unless credential is nil, and then calls use.
func (t *trials) connect(ctx context.Context, credential auth.Credential, use func(*wire.Conn) error) (err error) {
	defer panics.Catch(&err)
	options := dial.Presenting(t.options, auth.PairOf(credential))
	defer func() {
		if dial.RefusesCertificate(ctx, options, t.address, err) {
			err = refusal{err}
		}
	}()
	socket, err := dial.Server(ctx, options, t.address)
	if err != nil {
		return err
	}
	defer socket.Close()
	conn := wire.NewConn(socket)
	if credential == nil {
		return use(conn)
	}
	hello, err := conn.Command(ctx, wire.Handshake(options.AppName, credential.HelloFields()...))
	if err == nil {
		err = auth.LogIn(ctx, conn, credential, hello)
	}
	if err != nil {
		return err
	}
	return use(conn)
}
