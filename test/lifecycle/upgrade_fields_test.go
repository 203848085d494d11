package lifecycle_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"nodeagent/internal/api"
	"nodeagent/internal/controller/vmrecord"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/kube/drain"
	"nodeagent/internal/kube/records"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// droppedField is the one field that is no longer stored, since the controller always runs.
var droppedField = regexp.MustCompile(`,\s*"givesTurns": true`)

func (w *world) encode(value any) []byte {
	text, err := json.Marshal(value)
	w.must(err)
	return text
}

// sameJSON fails unless both texts have the same fields and values.
func (w *world) sameJSON(what string, written, stored []byte) {
	w.Helper()
	var got, want any
	w.must(json.Unmarshal(written, &got))
	w.must(json.Unmarshal(stored, &want))
	w.equal(what, string(w.encode(got)), string(w.encode(want)))
}

// rewriters returns, for each pattern of files, a function that reads such a file and encodes it again.
func (w *world) rewriters(root rootfs.FS) map[string]func([]byte) []byte {
	identity := func(data []byte) []byte { return state.ParseClusterIdentity(data).File("").Data }
	return map[string]func([]byte) []byte{
		state.Path: func(data []byte) []byte {
			st, err := state.Parse(data)
			w.must(err)
			return st.File().Data
		},
		state.GenerationsDir + "/*.json": func(data []byte) []byte {
			g, err := state.ParseGeneration(data)
			w.must(err)
			return g.File().Data
		},
		plan.MasterMount + "/srv/kubernetes/lineage.json": identity,

		state.ServedPath:       identity,
		state.RegistrationPath: func(data []byte) []byte { return state.ParseRegistration(data).File().Data },
		state.UploadsPath:      func(data []byte) []byte { return state.ParseUploads(data, vault+"etcd/").File().Data },

		plan.StateDir + "/status.json": func([]byte) []byte { return w.encode(status.Read(root)) },
		plan.StateDir + "/proofs.json": func([]byte) []byte { return w.encode(status.ReadProbes(root)) },
	}
}

func TestEveryFieldInTheOldReleasesFilesSurvives(t *testing.T) {
	inWorld(t, func(w *world) {
		files, dropped := 0, 0
		for _, fixture := range []string{"rolling", "halted", "master"} {
			dir := w.unpack(fixture)
			roots, err := filepath.Glob(string(dir) + "/*/root")
			w.must(err)
			for _, root := range roots {
				for pattern, rewrite := range w.rewriters(rootfs.FS(root)) {
					paths, err := filepath.Glob(root + pattern)
					w.must(err)
					for _, path := range paths {
						stored, err := os.ReadFile(path)
						w.must(err)
						w.sameJSON(path, rewrite(stored), droppedField.ReplaceAll(stored, nil))
						files, dropped = files+1, dropped+len(droppedField.FindAll(stored, -1))
					}
				}
			}
		}
		w.equal("the files, and the fields that were dropped", []int{files, dropped}, "[52 4]")
	})
}

func TestEveryFieldInTheOldReleasesObjectsSurvives(t *testing.T) {
	inWorld(t, func(w *world) {
		seen := map[string]int{}
		for _, fixture := range []string{"rolling", "halted", "master", "masters"} {
			for _, object := range w.fixtureObjects(fixture) {
				switch o := object.(type) {
				case *corev1.Node:
					read := map[string]any{
						api.ReportAnnotation:        records.Report(o),
						plan.DependenciesAnnotation: records.Dependencies(o),
						policy.HoldAnnotation:       drain.HoldOf(o),
					}
					for key, stored := range o.Annotations {
						w.sameJSON(o.Name+" "+key, w.encode(read[key]), []byte(stored))
						seen[key]++
					}
				case *corev1.ConfigMap:
					seen[w.checkRecord(o)]++
				}
			}
		}
		w.equal("what was checked", seen,
			"map[:2 nodeagent/drain:1 nodeagent/relies-on:8 nodeagent/report:8 pool:3 vm:1]")
	})
}

// checkRecord reads and writes a record of the controller, and returns its kind. Other ConfigMaps have none.
func (w *world) checkRecord(stored *corev1.ConfigMap) string {
	var written *corev1.ConfigMap
	kind := stored.Labels[records.Label]
	switch kind {
	case "pool":
		written = records.PoolConfigMap(records.PoolName(stored), records.Pool(stored), "")
	case "vm":
		record := vmrecord.From(stored)
		w.equal("the VM", []string{record.Instance, record.Identity},
			"[i-0123456789abcdef0 arn:aws:iam::123456789012:role/web]")
		written = record.ConfigMap(stored.Name)
	default:
		return kind
	}
	written.TypeMeta = stored.TypeMeta
	w.sameJSON(stored.Name, w.encode(written), w.encode(stored))
	return kind
}
