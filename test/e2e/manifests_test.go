package e2e

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.yaml.in/yaml/v4"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// manifest has what the tests need of any of Kubernetes's objects.
type manifest struct {
	Data map[string]string
	Spec struct {
		Template struct {
			Spec struct {
				InitContainers []container `yaml:"initContainers"`
				Containers     []container
			}
		}
	}
}

type container struct {
	Name string
	Args []string
	Env  []struct {
		Name, Value string
		ValueFrom   struct {
			SecretKeyRef struct{ Name, Key string } `yaml:"secretKeyRef"`
		} `yaml:"valueFrom"`
	}
}

// environment resolves secrets and $(NAME), as Kubernetes does.
func (c *container) environment(t *testing.T, secrets map[string]string) (env map[string]string) {
	env = map[string]string{}
	for _, variable := range c.Env {
		value, ref := variable.Value, variable.ValueFrom.SecretKeyRef
		for name, earlier := range env {
			value = strings.ReplaceAll(value, "$("+name+")", earlier)
		}
		env[variable.Name] = cmp.Or(value, secrets[ref.Name+"/"+ref.Key])
		equal(t, variable.Name+" has a value", env[variable.Name] != "", true)
	}
	return env
}

func TestEachManifestServesItsApplication(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("../../deploy/kubernetes/*.yaml")
	must(t, err)
	equal(t, "manifests", len(files), 2)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) { runManifest(t, file) })
	}
}

func runManifest(t *testing.T, file string) {
	d := secureSet(t)
	owner, admin, port, dir := d.passing(t), reserveAddress(t), reserveAddress(t), t.TempDir()
	u := secureUserOf("admin", owner.db, passwordMarker)
	must(t, d.admin.Admin(t.Context(), doc("createUser", u.name, "pwd", u.password, "roles", bson.A{"readWriteAnyDatabase"}, "writeConcern", doc("w", d.members))))
	secrets := map[string]string{"mongoroute/uri": d.anonymous(), "mongoroute/admin-token": adminToken, "app/user": u.name, "app/password": u.password}
	for _, key := range []string{"uri", "admin-token"} {
		must(t, os.WriteFile(filepath.Join(dir, key), []byte(secrets["mongoroute/"+key]), 0o600))
	}
	text, err := os.ReadFile(file)
	must(t, err)
	// The pod's addresses and paths become the test's own.
	local := strings.NewReplacer("/run/secrets/mongoroute", dir, "/etc/mongoroute", dir, "0.0.0.0:27017", port, "127.0.0.1:27017", port, "mongoroute:27017", port,
		"0.0.0.0:9217", admin, "mongoroute-peers:9217", admin, `":9217"`, admin).Replace(string(text))

	uri := strings.NewReplacer("USER", u.name, "PASSWORD", u.password).Replace(regexp.MustCompile(`mongodb://USER:\S*\w`).FindString(local))
	var proxy mongotest.ProgramOptions
	for objects := yaml.NewDecoder(strings.NewReader(local)); ; {
		var m manifest
		err := objects.Decode(&m)
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		for name, contents := range m.Data {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o600))
		}
		for _, c := range slices.Concat(m.Spec.Template.Spec.InitContainers, m.Spec.Template.Spec.Containers) {
			if c.Name != "mongoroute" {
				uri = c.environment(t, secrets)["MONGODB_URI"]
				continue
			}
			proxy.Args = c.Args
			for name, value := range c.environment(t, secrets) {
				proxy.Env = append(proxy.Env, name+"="+value)
			}
		}
	}
	binary, err := mongotest.BuildProxy()
	must(t, err)
	cmd := exec.CommandContext(bounded(t), binary, proxy.Args...)
	cmd.Env = append(cmd.Environ(), proxy.Env...)
	must(t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	await(t, "/readyz", func() bool {
		response, err := http.Get("http://" + admin + "/readyz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	crud(t, owner.connect(uri))
}
