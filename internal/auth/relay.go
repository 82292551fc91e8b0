package auth

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// Relay passes a client's SCRAM conversation on to a server, and then asks as that user for what checks a proof.
type Relay struct {
	Conn      *wire.Conn
	Hello     []byte // the server's reply to the handshake
	Name      Name
	Mechanism Mechanism

	challenge []byte // the server's reply to the first message
}

// Begin sends the first message, and returns the server's challenge.
func (r *Relay) Begin(ctx context.Context, first string) (_ string, err error) {
	r.challenge, err = run(ctx, r.Conn, opening(r.Mechanism.String(), r.Name.DB, first))
	return PayloadOf(r.challenge), confirm(ctx, r.Conn, r.Hello, err)
}

// Prove sends the client's proof.
func (r *Relay) Prove(ctx context.Context, proof string) error {
	reply, err := run(ctx, r.Conn, continuation(r.challenge, r.Name.DB, proof))
	if err == nil {
		err = conclude(ctx, r.Conn, reply, r.Name.DB)
	}
	return confirm(ctx, r.Conn, r.Hello, err)
}

// Account follows Prove.
func (r *Relay) Account(ctx context.Context) (*Account, error) {
	reply, err := r.Conn.Command(ctx, LookUpCommand(r.Name, true))
	if err != nil {
		return nil, err
	}
	if isWithheld(command.ReplyOf(reply)) {
		return nil, ErrHidden
	}
	account, err := ParseLookUp(r.Name, reply)
	switch {
	case err != nil:
		return nil, err
	case account == nil || account.verifiers[r.Mechanism] == nil:
		return nil, ErrHidden
	}
	reply, err = r.Conn.Command(ctx, MechanismsCommand(r.Name, true))
	if err != nil {
		return nil, err
	}
	return account, account.TakeMechanisms(reply)
}

// DemandsLogin reports whether a server has access control. conn has not logged in, and the
// command is not among those that the localhost exception allows.
func DemandsLogin(ctx context.Context, conn *wire.Conn) (bool, error) {
	body, err := conn.Command(ctx, onAdmin(bsoncore.NewDocumentBuilder().AppendInt32("getCmdLineOpts", 1), true))
	if err != nil {
		return false, err
	}
	reply := command.ReplyOf(body)
	if !reply.OK && reply.Code != command.Unauthorized && !isWithheld(reply) {
		return false, fmt.Errorf("cannot tell whether the server demands logins: %w", failureOf(reply))
	}
	return reply.Code == command.Unauthorized, nil
}
