package cloudconfig_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"testing"

	client "github.com/gophercloud/gophercloud/openstack"
	"github.com/gophercloud/utils/openstack/clientconfig"

	"nodeagent/internal/config/cloudconfig"
	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/metadata/openstack"
)

const awkwardSecret = " a#b;\"c\\n\t密\\ "

// requests returns every request for a token that names the one account
// rightly and in full. The fake Keystone takes no other.
func requests() []any {
	type m = map[string]any
	named := func(id, name string) []m {
		return []m{{"id": id}, {"name": name, "domain": m{"id": "d1"}}, {"name": name, "domain": m{"name": "Default"}}}
	}
	identity := func(method string, body m) m { return m{"methods": []any{method}, method: body} }
	const credential = "application_credential"
	all := []any{m{"identity": identity(credential, m{"id": "c1", "secret": awkwardSecret})}}
	for _, user := range named("u1", "alice") {
		byName := m{"name": "robot", "secret": awkwardSecret, "user": maps.Clone(user)}
		all = append(all, m{"identity": identity(credential, byName)})
		user["password"] = awkwardSecret
		for _, project := range named("p1", "orchard") {
			all = append(all, m{"identity": identity("password", m{"user": user}), "scope": m{"project": project}})
		}
	}
	return all
}

func keystone(t *testing.T) string {
	valid := requests()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Auth any }
		if r.Method != http.MethodPost || r.URL.Path != "/v3/auth/tokens" ||
			json.NewDecoder(r.Body).Decode(&body) != nil ||
			!slices.ContainsFunc(valid, func(want any) bool { return reflect.DeepEqual(body.Auth, want) }) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("X-Subject-Token", "granted")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, `{"token": {"catalog": []}}`)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/v3"
}

// logIn goes from the file to a token through the cloud controller's libraries.
func logIn(t *testing.T, data []byte) error {
	g := readBack[openStackFile](t, data).Global
	info := &clientconfig.AuthInfo{
		AuthURL: g.Auth_URL, Username: g.Username, UserID: g.User_ID, Password: g.Password,
		ProjectID: g.Tenant_ID, ProjectName: g.Tenant_Name, DomainID: g.Domain_ID, DomainName: g.Domain_Name,
		UserDomainID: g.User_Domain_ID, UserDomainName: g.User_Domain_Name,
		ProjectDomainID: g.Tenant_Domain_ID, ProjectDomainName: g.Tenant_Domain_Name,
		ApplicationCredentialID: g.Application_Credential_ID, ApplicationCredentialName: g.Application_Credential_Name,
		ApplicationCredentialSecret: g.Application_Credential_Secret,
	}
	// The prefix keeps out the OS_ variables of whoever runs the test.
	opts, err := clientconfig.AuthOptions(&clientconfig.ClientOpts{EnvPrefix: "NODEAGENT_UNSET_", AuthInfo: info})
	if err != nil {
		return err
	}
	_, err = client.AuthenticatedClient(*opts)
	return err
}

func TestExactlyTheCombinationsThatLogInAreAccepted(t *testing.T) {
	account := [][2]string{
		{"OS_USERNAME", "alice"}, {"OS_USER_ID", "u1"}, {"OS_PASSWORD", awkwardSecret},
		{"OS_PROJECT_ID", "p1"}, {"OS_PROJECT_NAME", "orchard"},
		{"OS_DOMAIN_ID", "d1"}, {"OS_DOMAIN_NAME", "Default"},
		{"OS_USER_DOMAIN_ID", "d1"}, {"OS_USER_DOMAIN_NAME", "Default"},
		{"OS_PROJECT_DOMAIN_ID", "d1"}, {"OS_PROJECT_DOMAIN_NAME", "Default"},
		{"OS_APPLICATION_CREDENTIAL_ID", "c1"}, {"OS_APPLICATION_CREDENTIAL_NAME", "robot"},
		{"OS_APPLICATION_CREDENTIAL_SECRET", awkwardSecret},
	}
	url, accepted, wrong := keystone(t), 0, 0
	for subset := range 1 << len(account) {
		vars := kubeenv.Vars{"OS_AUTH_URL": {Value: url}}
		for i, v := range account {
			if subset&(1<<i) != 0 {
				vars[v[0]] = kubeenv.Var{Value: v[1]}
			}
		}
		files, problems := render(openstack.Name, vars)
		if files != nil {
			accepted++
		} else { // write it all the same, to see that the refusal was right
			files = []cloudconfig.File{{Data: cloudconfig.Unchecked(openstack.Traits().Config, vars)}}
		}
		if err := logIn(t, files[0].Data); (err == nil) != (problems == nil) {
			t.Errorf("%v\nthe login gave %v\nthe check gave %v", slices.Sorted(maps.Keys(vars)), err, problems)
			wrong++
			if wrong > 5 {
				t.FailNow()
			}
		}
	}
	t.Logf("%d of %d combinations log in", accepted, 1<<len(account))
}
