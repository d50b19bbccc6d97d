package container

import (
	"cmp"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

// enrootCredentials is where, under the home folder, a user of Pyxis keeps logins.
const enrootCredentials = ".config/enroot/.credentials"

// keychain finds the user's login: in Enroot's file, or else where Docker or Podman put it.
func keychain(user string) authn.Keychain {
	path := os.Getenv("HOME") + "/" + enrootCredentials
	if dir := os.Getenv("ENROOT_CONFIG_PATH"); dir != "" {
		path = dir + "/.credentials"
	}
	text, _ := os.ReadFile(path) // most users have none
	return authn.NewMultiKeychain(netrc{string(text), user}, authn.DefaultKeychain)
}

// netrc holds entries such as "machine nvcr.io login $oauthtoken password $NGC_KEY".
type netrc struct {
	text string
	// user chooses among a machine's logins, unless it is empty.
	user string
}

func (n netrc) Resolve(registry authn.Resource) (authn.Authenticator, error) {
	var words []string
	for line := range strings.Lines(n.text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			words = append(words, strings.Fields(line)...)
		}
	}
	var machine, login string
	for i := 0; i+1 < len(words); i += 2 {
		switch value := expand(words[i+1]); words[i] {
		case "machine":
			machine, login = value, ""
		case "login":
			login = value
		case "password":
			if sameRegistry(machine, registry.RegistryStr()) && cmp.Or(n.user, login) == login {
				return &authn.Basic{Username: login, Password: value}, nil
			}
		}
	}
	return authn.Anonymous, nil
}

// expand replaces a word that names a variable which is set. NGC's login really is "$oauthtoken".
func expand(word string) string {
	if variable, ok := strings.CutPrefix(word, "$"); ok {
		return cmp.Or(os.Getenv(strings.Trim(variable, "{}")), word)
	}
	return word
}

// sameRegistry reports whether a machine, which need not give a port, is the registry. Docker Hub has several names.
func sameRegistry(machine, registry string) bool {
	if registry == name.DefaultRegistry && (machine == "docker.io" || strings.HasSuffix(machine, ".docker.io")) {
		return true
	}
	return machine == registry || strings.HasPrefix(registry, machine+":")
}
