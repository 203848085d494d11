package fakecloud

import (
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"strings"
)

// ConfigDrive returns the files of the instance's config drive.
func (i *Instance) ConfigDrive() map[string]string {
	d := i.Data()
	doc := map[string]any{
		"uuid": d.uuid(), "name": d.Name, "hostname": d.Name + ".novalocal", "availability_zone": d.Zone,
		"launch_index": 0, "project_id": "orchard", "devices": []any{},
		"random_seed": base64.StdEncoding.EncodeToString([]byte(rand.Text())),
	}
	if len(d.Attributes) > 0 {
		doc["meta"] = d.Attributes
	}
	files := map[string]string{"openstack/latest/meta_data.json": asJSON(doc)}
	if d.UserData != "" {
		files["openstack/latest/user_data"] = d.UserData
	}
	return files
}

func (i *Instance) serveOpenStack(w http.ResponseWriter, r *http.Request) {
	table, d := i.ConfigDrive(), i.Data()
	// nova imitates enough of EC2 for a client of IMDSv1 to half work.
	table["latest/meta-data/local-hostname"] = d.Name
	table["latest/meta-data/instance-id"] = "i-0000002a"
	table["latest/user-data"] = d.UserData
	serve(w, r, strings.TrimPrefix(r.URL.Path, "/"), table)
}
