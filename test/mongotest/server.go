package mongotest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
)

// Options apply to a mongod or mongos. The zero value is a small, quick server.
type Options struct {
	// Version is passed to FindMongoDB.
	Version string
	// Args are added to the command line.
	Args []string
	// Parameters add to or replace the default --setParameter values.
	Parameters map[string]string
	// Security is met by Command and by the URI methods, which name the root user.
	Security Security
	// Relayed puts a Relay in front of the server, whose address its deployment and clients then use.
	Relayed bool
	// Socket, if set, is the path of a Unix socket on which the server listens too.
	Socket string
}

// Server is one mongod or mongos.
type Server struct {
	*process
	// Address is the host and port by which the server is known.
	Address string
	MongoDB MongoDB
	// Relay is nil unless Options.Relayed is set.
	Relay *Relay

	security Security
}

// StartStandalone starts a mongod that is in no replica set.
func StartStandalone(ctx context.Context, options Options) (*Server, error) {
	s, err := startMongod(ctx, options)
	if err != nil {
		return nil, err
	}
	if err := s.createRoot(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func startMongod(ctx context.Context, options Options, args ...string) (*Server, error) {
	db, err := FindMongoDB(ctx, options.Version)
	if err != nil {
		return nil, err
	}
	s, err := newServer(db, db.Mongod, options)
	if err != nil {
		return nil, err
	}
	data := filepath.Join(s.dir.path, "data")
	if err := os.Mkdir(data, 0o700); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	parameters := map[string]string{"periodicNoopIntervalSecs": "1"}
	if db.AtLeast(5, 0) {
		parameters["shutdownTimeoutMillisForSignaledShutdown"] = "100" // no quiesce to speak of
		// As later versions have it. On 5.0.3 a plain read could otherwise miss a commit across shards.
		parameters["coordinateCommitReturnImmediatelyAfterPersistingDecision"] = "false"
	}
	return s.boot(ctx, options, parameters, append(args,
		"--dbpath", data, "--wiredTigerCacheSizeGB", "0.5",
		"--wiredTigerEngineConfigString", "log=(prealloc=false,file_max=10MB)"))
}

func startMongos(ctx context.Context, options Options, configDB string) (*Server, error) {
	db, err := FindMongoDB(ctx, options.Version)
	if err != nil {
		return nil, err
	}
	program, err := db.mongos()
	if err != nil {
		return nil, err
	}
	s, err := newServer(db, program, options)
	if err != nil {
		return nil, err
	}
	parameters := map[string]string{}
	if db.AtLeast(5, 0) {
		parameters["mongosShutdownTimeoutMillisForSignaledShutdown"] = "0"
	}
	return s.boot(ctx, options, parameters, []string{"--configdb", configDB})
}

func newServer(db MongoDB, program string, options Options) (*Server, error) {
	p, err := newProcess(program)
	if err != nil {
		return nil, err
	}
	s := &Server{process: p, Address: p.port.Address, MongoDB: db, security: options.Security}
	p.ready = func(ctx context.Context) error {
		_, err := s.Hello(ctx)
		return err
	}
	if options.Relayed {
		s.Relay, err = StartRelay(context.Background(), p.port.Address)
		if err != nil {
			return nil, errors.Join(err, p.release())
		}
		s.Address = s.Relay.Address
	}
	return s, nil
}

// boot completes the command line and starts the server, which is closed if that fails.
func (s *Server) boot(ctx context.Context, options Options, parameters map[string]string, args []string) (*Server, error) {
	secured, err := s.security.args(s.dir.path)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	parameters["enableTestCommands"] = "1"
	parameters["diagnosticDataCollectionEnabled"] = "false"
	maps.Copy(parameters, options.Parameters)
	listen := "127.0.0.1"
	if options.Socket != "" {
		listen += "," + options.Socket
	}
	s.args = slices.Concat([]string{"--bind_ip", listen, "--port", strconv.Itoa(s.port.Number), "--nounixsocket"}, args, secured, options.Args)
	for name, value := range parameters {
		s.args = append(s.args, "--setParameter", name+"="+value)
	}
	if err := s.Start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// AddArgs adds to the command line, from the next Start on.
func (s *Server) AddArgs(args ...string) { s.args = append(s.args, args...) }

// URI names this server alone. Append further options with "&".
func (s *Server) URI() string { return s.security.uri([]*Server{s}, "directConnection=true") }

// Close kills the server and removes its data.
func (s *Server) Close() error {
	err := s.release()
	if s.Relay != nil {
		err = errors.Join(err, s.Relay.Close())
	}
	return err
}

// Command runs one command on a new connection, past any relay. A refusal is returned with its reply.
func (s *Server) Command(ctx context.Context, database string, command bson.D) (bson.Raw, error) {
	conn, err := s.security.dial(ctx, s.port.Address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reply, err := exchange(ctx, conn, database, command)
	if err != nil {
		err = fmt.Errorf("%s on %s: %w", command[0].Key, s.Address, err)
	}
	return reply, err
}

func exchange(ctx context.Context, conn net.Conn, database string, command bson.D) (bson.Raw, error) {
	body, err := bson.Marshal(append(slices.Clip(command), bson.E{Key: "$db", Value: database}))
	if err != nil {
		return nil, err
	}
	reply, err := wire.NewConn(conn).Command(ctx, bsoncore.Document(body))
	if err == nil {
		err = wire.Check(reply)
	}
	return bson.Raw(reply), err
}

// Admin runs a command on the admin database for its effect.
func (s *Server) Admin(ctx context.Context, command bson.D) error {
	_, err := s.Command(ctx, "admin", command)
	return err
}

// Role is what a server says of itself.
type Role struct {
	Primary   bool `bson:"ismaster"`
	Secondary bool `bson:"secondary"`
	Arbiter   bool `bson:"arbiterOnly"`
}

// Hello asks the server for its role, with the command that every version knows.
func (s *Server) Hello(ctx context.Context) (Role, error) {
	var role Role
	reply, err := s.Command(ctx, "admin", Doc("isMaster", 1))
	if err == nil {
		err = bson.Unmarshal(reply, &role)
	}
	return role, err
}

// FailPoint sets a fail point. mode is "off", "alwaysOn" or a document such as Doc("times", 1); data may be nil.
func (s *Server) FailPoint(ctx context.Context, name string, mode any, data bson.D) error {
	command := Doc("configureFailPoint", name, "mode", mode)
	if data != nil {
		command = append(command, bson.E{Key: "data", Value: data})
	}
	return s.Admin(ctx, command)
}

// Doc makes an ordered document from keys and values in turn.
func Doc(pairs ...any) bson.D {
	doc := make(bson.D, 0, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		doc = append(doc, bson.E{Key: pair[0].(string), Value: pair[1]})
	}
	return doc
}

func addresses(servers []*Server) []string {
	list := make([]string, len(servers))
	for i, s := range servers {
		list[i] = s.Address
	}
	return list
}

// closeAll skips the gaps that a failed start leaves.
func closeAll(servers []*Server) error {
	return together(len(servers), func(i int) error {
		if servers[i] == nil {
			return nil
		}
		return servers[i].Close()
	})
}
