package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/daemon"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

const (
	certificateLife = 365 * 24 * time.Hour
	maxTokenBytes   = 1 << 20
	// imageToken is where the daemon of a host with an empty state folder looks for a token, if it is given none.
	imageToken   = "/etc/sluice/token"
	inSiteFolder = "The state folder is " + home.System + ", unless " + home.Variable + " names another."
)

// Init is `sluice init`.
var Init = &cli.Command{
	Name: "init", Summary: "Found a cluster of several hosts, with this one as its first controller.", Details: inSiteFolder,
	Options: func() []getopt.Spec { return cli.Specs(initOptions) }, Run: initSite,
}

var initOptions = []cli.Option[daemon.Founding]{
	{Spec: getopt.Spec{Long: "name", Value: "NAME", Help: "the cluster's name, for the slurm.conf that is written"},
		Set: func(f *daemon.Founding, name string) error { f.Cluster = name; return oneWord("name", name) }},
	{Spec: getopt.Spec{Long: "nodes", Value: "HOSTLIST", Help: "its compute hosts, such as n[1-8]"},
		Set: func(f *daemon.Founding, nodes string) error { f.Nodes = nodes; return oneWord("nodes", nodes) }},
	{Spec: getopt.Spec{Long: "config", Value: "FILE", Help: "use this slurm.conf, and write none"},
		Set: func(f *daemon.Founding, path string) (err error) { f.Config, err = filepath.Abs(path); return err }},
	foundingAddress, foundingRoles, foundingAPI, foundingMetrics,
	{
		Spec: getopt.Spec{
			Long: "certificate-life", Value: "DURATION", Help: "how long a host may be off and still return (default 8760h)",
		},
		Set: func(f *daemon.Founding, text string) (err error) { f.CertificateLife, err = duration(text); return err },
	},
}

var addressSpec = getopt.Spec{
	Long: "address", Value: "HOST[:PORT]", Help: "where other hosts call this one; the port is " + mesh.Port + " by default",
}

var foundingAddress = cli.Option[daemon.Founding]{Spec: addressSpec,
	Set: func(f *daemon.Founding, text string) (err error) { f.Address, err = address(text); return err }}

var foundingRoles = cli.Option[daemon.Founding]{
	Spec: getopt.Spec{Long: "roles", Value: "LIST", Help: "more roles for this host, such as compute"},
	Set:  func(f *daemon.Founding, text string) (err error) { f.Roles, err = auth.ParseRoles(text); return err },
}

var (
	apiSpec     = getopt.Spec{Long: "api", Value: "[HOST:]PORT", Help: "where a controller serves its API (default 7820), or off"}
	metricsSpec = getopt.Spec{Long: "metrics", Value: "[HOST:]PORT", Help: "where to serve /metrics and /healthz, or off"}

	foundingAPI = cli.Option[daemon.Founding]{Spec: apiSpec,
		Set: func(f *daemon.Founding, text string) error { f.API = text; return checkPort("api", text) }}
	foundingMetrics = cli.Option[daemon.Founding]{Spec: metricsSpec,
		Set: func(f *daemon.Founding, text string) error { f.Metrics = text; return checkPort("metrics", text) }}
)

// checkPort refuses a value now that would otherwise be remembered, and fail at every start.
func checkPort(option, text string) error {
	port := text
	if strings.Contains(text, ":") {
		_, port, _ = net.SplitHostPort(text) // no port is refused below
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && text != daemon.PortOff {
		return fmt.Errorf("--%s takes PORT, HOST:PORT or off, not %q", option, text)
	}
	return nil
}

func oneWord(option, value string) error {
	if value == "" || strings.ContainsAny(value, " \t\r\n#=\"") {
		return fmt.Errorf("--%s takes one word, not %q", option, value)
	}
	return nil
}

func duration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < time.Second {
		return 0, fmt.Errorf("%q is not a duration of a second or more, such as 30m or 48h", text)
	}
	return d, nil
}

func address(text string) (string, error) {
	full := mesh.WithPort(text)
	host, port, err := net.SplitHostPort(full)
	number, _ := strconv.ParseUint(port, 10, 32)
	if err != nil || text == "" || number == 0 || number > 65535 || strings.ContainsAny(host, " /@") {
		return "", fmt.Errorf("%q is not an address such as head, 10.0.0.1 or head:%s", text, mesh.Port)
	}
	return full, nil
}

// parseSite reads the options and exactly count operands, and finds a site's state folder.
func parseSite[T any](c *cli.Call, options []cli.Option[T], target *T, count int) (home.Home, []string, error) {
	operands, err := parseOperands(c, options, target, count)
	if err != nil {
		return home.Home{}, nil, err
	}
	h, err := home.FindSite()
	return h, operands, err
}

func initSite(ctx context.Context, c *cli.Call) error {
	founding := daemon.Founding{CertificateLife: certificateLife}
	h, _, err := parseSite(c, initOptions, &founding, 0)
	if err != nil {
		return err
	}
	if founding.Config != "" && founding.Cluster+founding.Nodes != "" {
		return errors.New("with --config, the name and the nodes come from the file")
	}
	if err := needRoot(c); err != nil {
		return err
	}
	founded, err := daemon.Init(ctx, h, founding)
	if err != nil {
		return err
	}
	c.Notes(founded.Notes)
	fmt.Fprintf(c.Out, `The cluster is founded. Its configuration is %s.
Start it here:     %s
Make a token:      sluice token --roles compute > token
On each new host:  sluice join %s --token-file token
`, founded.Config, controllerStart(ctx, c, h), founded.Address)
	return nil
}

// Controller is `sluice controller`.
var Controller = siteDaemon("controller", "Run a controller, and this host's agent, in the foreground.", true)

// Agent is `sluice agent`.
var Agent = siteDaemon("agent", "Run the agent of a compute or login host, in the foreground.", false)

type siteFlags struct {
	daemon.SiteOptions
	tokenFile string
}

func (f *siteFlags) addControllers(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		full, err := address(text)
		if err != nil {
			return err
		}
		f.Join = append(f.Join, full)
	}
	return nil
}

var siteOptions = append([]cli.Option[siteFlags]{
	{Spec: getopt.Spec{Long: "join", Value: "ADDRESS", Help: "a controller of the cluster; needed only the first time"},
		Set: (*siteFlags).addControllers},
}, hostOptions...)

var hostOptions = []cli.Option[siteFlags]{
	{Spec: getopt.Spec{Long: "token-file", Value: "FILE", Help: "read the join token here, not from standard input"},
		Set: func(f *siteFlags, path string) error { f.tokenFile = path; return nil }},
	{Spec: getopt.Spec{Long: "features", Value: "LIST", Help: "those of the node that it registers, if its token is --dynamic"},
		Set: func(f *siteFlags, list string) (err error) { f.Features, err = node.ParseFeatures(list); return err }},
	{Spec: apiSpec, Set: func(f *siteFlags, text string) error { f.API = text; return checkPort("api", text) }},
	{Spec: metricsSpec, Set: func(f *siteFlags, text string) error { f.Metrics = text; return checkPort("metrics", text) }},
	{Spec: addressSpec, Set: func(f *siteFlags, text string) (err error) { f.Address, err = address(text); return err }},
}

func siteDaemon(name, summary string, controller bool) *cli.Command {
	return &cli.Command{
		Name: name, Summary: summary, Details: inSiteFolder + " It remembers the options. Running jobs outlive the process.",
		Options: func() []getopt.Spec { return cli.Specs(siteOptions) },
		Run: func(ctx context.Context, c *cli.Call) error {
			flags := siteFlags{SiteOptions: daemon.SiteOptions{Controller: controller}}
			h, _, err := parseSite(c, siteOptions, &flags, 0)
			if err != nil {
				return err
			}
			if flags.tokenFile != "" || len(flags.Join) > 0 {
				flags.Token = func() (string, error) { return readToken(flags.tokenFile) }
			} else if _, err := os.Lstat(imageToken); err == nil && h.IsSystem() {
				flags.Token = readImageToken
			}
			return daemon.Site(ctx, h, flags.SiteOptions)
		},
	}
}

// readImageToken refuses a token that the host's users can read, as with it they could pose as hosts and get others' jobs.
func readImageToken() (string, error) {
	if info, err := os.Stat(imageToken); err == nil && info.Mode().Perm()&0o077 != 0 {
		return "", fault.Hintf(imageToken+" can be read by others than its owner", "give it the mode 600 in the image")
	}
	return readToken(imageToken)
}

// readToken reads a join token from a file or from standard input. There is no option for the token itself,
// because other users can read a command line.
func readToken(path string) (string, error) {
	file := os.Stdin
	if path != "" && path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return "", err
		}
		defer file.Close()
	} else if term.IsTerminal(int(file.Fd())) {
		return "", fault.Hintf("joining needs a token",
			"give --token-file, or pipe in what `sluice token` prints on an admin host")
	}
	data, err := io.ReadAll(io.LimitReader(file, maxTokenBytes))
	return strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff")), err
}
