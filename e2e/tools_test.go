package e2e

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/mongotest"
)

// toolsFaces are listeners that show the proxy in each of its two ways.
var toolsFaces = map[string]string{
	"mongos":     "{address: '$LISTEN'}",
	"replicaSet": "{address: '$LISTEN', present: replicaSet}",
}

func toolsContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	return ctx
}

func TestMongoshWorks(t *testing.T) {
	t.Parallel()
	needsServer(t, 5, 0)
	shell, err := mongotest.Mongosh(t.Context())
	must(t, err)
	for face, listener := range toolsFaces {
		t.Run(face, func(t *testing.T) {
			a := legacyListening(t, replicaSet(t).URI(), listener)
			// Given a local address, the shell would wait only two seconds for it.
			uri := a.proxy.URI() + "/" + a.db + "?serverSelectionTimeoutMS=60000"
			must(t, shell.Run(toolsContext(t), uri, "--file", "testdata/mongosh/shell.js"))
			equal(t, "the script's last write", a.direct(member(t, east)).count("_id", "committed"), 1)
		})
	}
}

func TestMongooseWorks(t *testing.T) {
	t.Parallel()
	needsServer(t, 5, 0)
	node, err := mongotest.Mongoose(t.Context())
	must(t, err)
	a := behind(t, replicaSet(t).URI())
	must(t, node.Run(toolsContext(t), "testdata/mongoose/models.js", a.proxy.URI()+"/"+a.db))
	equal(t, "the script's last write", number(t, a.direct(member(t, east)).ok("count", "authors", "query", doc("name", "committed")), "n"), 1)
}

func TestADumpIsRestored(t *testing.T) {
	t.Parallel()
	// A dump with its oplog takes in every database, so it cannot share a deployment.
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		Options: mongotest.Options{Security: mongotest.Security{Login: true}}, Members: make([]mongotest.Member, 1),
	})
	must(t, set.Members()[0].CreateUser(t.Context(), "admin", "operator", "secret", "backup", "restore"))
	start := func(t *testing.T, face string) *toolsDatabase {
		a := legacyListening(t, set.URI(), toolsFaces[face])
		d := &toolsDatabase{a, set.Members()[0], mongotest.WithAccount(a.proxy.URI(), "operator", "secret") + "/?authSource=admin"}
		d.fill()
		return d
	}

	for face := range toolsFaces {
		t.Run("one database, present: "+face, func(t *testing.T) {
			d, folder := start(t, face), t.TempDir()
			d.run(nil, "mongodump", "--db", d.db, "--out", folder)
			d.comesBack(func() { d.run(nil, "mongorestore", "--stopOnError", "--dir", folder) })
		})
	}

	t.Run("a mongos has no oplog", func(t *testing.T) {
		output, err := start(t, "mongos").tool("mongodump", "--oplog", "--out", t.TempDir()).CombinedOutput()
		equal(t, "it failed", err != nil, true)
		mentions(t, string(output), "--oplog", "mongos")
	})

	t.Run("the oplog holds what was written meanwhile", func(t *testing.T) {
		needsServer(t, 4, 4)
		must(t, set.Members()[0].Admin(t.Context(), doc("createRole", "replay", "roles", bson.A{}, "privileges", bson.A{
			doc("resource", doc("anyResource", true), "actions", bson.A{"anyAction"}),
		})))
		must(t, set.Members()[0].CreateUser(t.Context(), "admin", "replayer", "secret", "replay"))
		d := start(t, "replicaSet")
		d.uri = mongotest.WithAccount(d.proxy.URI(), "replayer", "secret") + "/?replicaSet=" + set.Name
		archive := d.dumpAround(func() {
			// Through the proxy, so that the entry carries its transaction number.
			client := legacyConnect(t, d.uri+"&retryWrites=false")
			_, err := client.Database(d.db).Collection(coll).UpdateByID(t.Context(), 0, doc("$inc", doc("v", 1)))
			must(t, err)
		})
		d.comesBack(func() { d.run(bytes.NewReader(archive), "mongorestore", "--archive", "--oplogReplay") })
	})
}

// toolsDatabase is a database that the tools reach through uri, and the test directly.
type toolsDatabase struct {
	*app
	server *mongotest.Server
	uri    string
}

func (d *toolsDatabase) command(command ...any) bson.Raw {
	d.t.Helper()
	reply, err := d.server.Command(d.t.Context(), d.db, doc(command...))
	must(d.t, err)
	return reply
}

// fill writes several batches' worth, which is also far more than a pipe holds.
func (d *toolsDatabase) fill() {
	documents := numbered(2500)
	for i := range documents {
		documents[i] = append(documents[i], doc("blob", make([]byte, 1000))...)
	}
	d.command(insertOf(documents...)...)
	d.command("createIndexes", coll, "indexes", bson.A{doc("key", doc("v", 1, "_id", -1), "name", "v", "unique", true)})
	d.command("create", "view", "viewOn", coll, "pipeline", bson.A{doc("$limit", 7)})
	d.t.Cleanup(func() {
		_, err := d.server.Command(context.Background(), d.db, doc("dropDatabase", 1))
		must(d.t, err)
	})
}

// comesBack drops the database, and fails the test unless restore brings all of it back.
func (d *toolsDatabase) comesBack(restore func()) {
	d.t.Helper()
	hashes := d.command("dbHash", 1).Lookup("collections").String()
	d.command("dropDatabase", 1)
	restore()
	equal(d.t, "the collections' hashes", d.command("dbHash", 1).Lookup("collections").String(), hashes)
	equal(d.t, "indexes", len(batch(d.t, d.command("listIndexes", coll))), 2)
	equal(d.t, "documents in the view", number(d.t, d.command("count", "view"), "n"), 7)
}

func (d *toolsDatabase) tool(name string, args ...string) *exec.Cmd {
	d.t.Helper()
	bin, err := mongotest.DatabaseTools(d.t.Context())
	must(d.t, err)
	return exec.CommandContext(toolsContext(d.t), filepath.Join(bin, name), append(args, "--uri", d.uri)...)
}

func (d *toolsDatabase) run(input io.Reader, name string, args ...string) {
	d.t.Helper()
	cmd := d.tool(name, args...)
	cmd.Stdin = input
	if output, err := cmd.CombinedOutput(); err != nil {
		d.t.Fatalf("%s: %v\n%s", name, err, output)
	}
}

// dumpAround returns an archive with its oplog. write runs after mongodump has
// put out the first documents, while it waits for the rest to be read.
func (d *toolsDatabase) dumpAround(write func()) []byte {
	d.t.Helper()
	var log bytes.Buffer
	dump := d.tool("mongodump", "--archive", "--oplog")
	dump.Stderr = &log
	pipe, err := dump.StdoutPipe()
	must(d.t, err)
	must(d.t, dump.Start())
	output := bufio.NewReaderSize(pipe, 100_000)
	_, peekErr := output.Peek(output.Size())
	if peekErr == nil {
		write()
	}
	archive, readErr := io.ReadAll(output)
	if err := dump.Wait(); err != nil {
		d.t.Fatalf("mongodump: %v\n%s", err, &log)
	}
	must(d.t, errors.Join(peekErr, readErr))
	return archive
}
