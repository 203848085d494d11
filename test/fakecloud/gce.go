package fakecloud

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

func (d Data) gceTable(recursive bool) map[string]string {
	if d.UserData != "" {
		d.Attributes["kube-env"] = d.UserData
	}
	table := map[string]string{
		"project/project-id": d.project(),
		"instance/name":      d.Name,
		"instance/service-accounts/default/token": asJSON(map[string]any{
			"access_token": GoogleToken, "expires_in": 3599, "token_type": "Bearer",
		}),
		"instance/" + Preempted: "FALSE", "instance/" + Maintenance: "NONE",
	}
	for path, body := range d.Interruptions {
		table["instance/"+path] = body
	}
	for name, value := range d.Attributes {
		table["instance/attributes/"+name] = value
	}
	if recursive {
		table["instance/attributes/"] = asJSON(d.Attributes)
		table["instance/"] = asJSON(map[string]any{
			"id": d.NumericID(), "name": d.Name, "hostname": d.Name + ".c.orchard.internal",
			"zone": "projects/4242/zones/" + d.Zone, "machineType": "projects/4242/machineTypes/n2-standard-2",
			"attributes": d.Attributes, "image": "projects/orchard/global/images/" + d.Image,
			"networkInterfaces": []any{
				map[string]any{"ip": d.IP, "mtu": MTU(GCE), "ipAliases": append([]string{}, d.Aliases...)},
			},
		})
	}
	return table
}

func (i *Instance) serveGCE(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Metadata-Flavor", "Google")
	path, ok := strings.CutPrefix(r.URL.Path, "/computeMetadata/v1/")
	query := r.URL.Query()
	recursive, wait := query.Get("recursive") == "true", query.Get("wait_for_change") == "true"
	seconds, err := strconv.Atoi(query.Get("timeout_sec"))
	switch {
	case r.Header.Get("Metadata-Flavor") != "Google" || r.Header.Get("X-Forwarded-For") != "":
		http.Error(w, "missing Metadata-Flavor: Google, or forwarded", http.StatusForbidden)
	case !ok:
		http.NotFound(w, r)
	case r.Method == http.MethodPut:
		i.putGuestAttribute(w, r, path)
	case r.URL.Path == IdentityPath:
		i.Data().serveIdentityToken(w, r)
	case (wait && !recursive && strings.HasSuffix(path, "/")) || (query.Has("timeout_sec") && err != nil):
		http.Error(w, "bad query", http.StatusBadRequest)
	default:
		var timeout <-chan time.Time
		if seconds > 0 {
			timeout = time.After(time.Duration(seconds) * time.Second)
		}
		for last := query.Get("last_etag"); ; {
			d, changed := i.snapshot()
			table := d.gceTable(recursive)
			body, found := table[path]
			etag := fmt.Sprintf("%.8x", sha256.Sum256([]byte(body)))
			if last == "" {
				last = etag
			}
			if !wait || !found || etag != last { // a missing key cannot be watched
				w.Header().Set("Etag", etag)
				serve(w, r, path, table)
				return
			}
			select {
			case <-changed:
			case <-timeout:
				wait = false
			case <-r.Context().Done():
				return
			}
		}
	}
}

func (i *Instance) putGuestAttribute(w http.ResponseWriter, r *http.Request, path string) {
	name, ok := strings.CutPrefix(path, "instance/guest-attributes/")
	if !ok || strings.Count(name, "/") != 1 || i.Data().GuestAttributesOff {
		http.Error(w, "guest attributes are not enabled", http.StatusForbidden)
		return
	}
	value, _ := io.ReadAll(r.Body)
	i.Update(func(d *Data) { d.GuestAttributes[name] = string(value) })
}
