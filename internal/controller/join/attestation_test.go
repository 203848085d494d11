package join

import (
	"bytes"
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/pki"
	"nodeagent/test/fakecloud"
)

func TestAnAttestationServesOneRequestBriefly(t *testing.T) {
	onEachCloud(t, func(w *world) {
		v := w.launch("node")
		good := w.seal(v, v.request())

		foreign := v.request()
		foreign.Authorities = []string{"theirs"}
		stolen := w.seal(v, foreign)
		w.answers(stolen, refused, "made for another cluster")
		w.answers(bootstrap.Envelope{Request: good.Request, Attestation: stolen.Attestation},
			refused, "made for another cluster")

		key, err := pki.NewKey()
		w.must(err)
		thiefs := v.request()
		thiefs.CSR, err = key.Request(kube.NodeUser+v.name(), kube.NodeGroup)
		w.must(err)
		w.answers(bootstrap.Envelope{Request: w.seal(v, thiefs).Request, Attestation: good.Attestation},
			refused, "request")

		for _, text := range []string{"", "{}", "a.b.c", string(bytes.ToUpper(good.Attestation))} {
			w.answers(bootstrap.Envelope{Request: good.Request, Attestation: []byte(text)},
				refused, "the attestation is not a ")
		}
		if writes := w.cluster.Writes(); writes != "" {
			w.Errorf("refusals have caused %s", writes)
		}
		w.answers(good, http.StatusOK, "")
		time.Sleep(5 * time.Minute)
		w.answers(good, refused, "has expired")
	})
}

func TestOnlyANodesOwnSubjectIsSigned(t *testing.T) {
	onCloud(t, fakecloud.GCE, func(w *world) {
		v := w.launch("node")
		key, err := pki.NewKey()
		w.must(err)
		for _, subject := range [][]string{
			{kube.NodeUser + "other", kube.NodeGroup}, {kube.NodeUser + "node", kube.NodeGroup, "system:masters"},
			{"admin", kube.NodeGroup}, {kube.NodeUser + "node"},
		} {
			r := v.request()
			r.CSR, err = key.Request(subject[0], subject[1:]...)
			w.must(err)
			w.answers(w.seal(v, r), refused, "is not that of the node")
		}
	})
}

func TestARolesKeysCannotStandForTheInstances(t *testing.T) {
	onCloud(t, fakecloud.AWS, func(w *world) {
		thief, victim := w.launch("thief"), w.launch("victim")
		thief.Update(func(d *fakecloud.Data) { d.Session = victim.Data().InstanceID() })
		e := w.seal(thief, victim.request())
		w.answers(e, refused, "session is named")

		var parts map[string]json.RawMessage
		w.must(json.Unmarshal(e.Attestation, &parts))
		parts["Instance"] = parts["Role"]
		e.Attestation, _ = json.Marshal(parts)
		w.answers(e, refused, "not signed with an instance's keys")

		victim.Update(func(d *fakecloud.Data) { d.Identity = "arn:aws:iam::210987654321:role/Nodes" })
		w.answers(w.seal(victim, victim.request()), refused, "of another account")
	})
}

func TestOnlyGooglesTokensForAVMCount(t *testing.T) {
	onCloud(t, fakecloud.GCE, func(w *world) {
		v := w.launch("node")
		e := w.seal(v, v.request())
		for claim, value := range map[string]any{"iss": listed[fakecloud.GCE], "email_verified": false, "google": nil} {
			claims := v.Data().Claims(e.Binding(), time.Now())
			claims[claim] = value
			e.Attestation = []byte(fakecloud.Sign(fakecloud.GoogleKey(), claims))
			w.answers(e, refused, "not a token that Google issued to a VM")
		}
		e.Attestation = []byte(fakecloud.Sign(fakecloud.NewSigningKey(), v.Data().Claims(e.Binding(), time.Now())))
		w.answers(e, refused, "a key that is not Google's")
	})
}
