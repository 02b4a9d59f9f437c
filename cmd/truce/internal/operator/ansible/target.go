package ansible

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// A target is a playbook or a role that exists.
type target struct {
	playbook string
	// role is an absolute path, or the full name of a role in a collection.
	role string
}

// roleName is what a play calls the role, and so what its tasks' names begin
// with. The role's parent comes first in ANSIBLE_ROLES_PATH.
func (t target) roleName() string {
	if name := filepath.Base(t.role); !strings.Contains(name, ".") && !strings.Contains(t.role, ":") {
		return name
	}
	return t.role
}

func findPlaybook(path string) (target, error) {
	info, err := os.Stat(path)
	if err != nil {
		return target{}, fmt.Errorf("playbook: %w", err)
	}
	if info.IsDir() {
		return target{}, fmt.Errorf("playbook: %s is a folder; for a role, use the key role", path)
	}
	path, err = filepath.Abs(path)
	return target{playbook: path}, err
}

// findRole looks where operator-sdk does. resolve places a relative path.
func findRole(name string, o Options, resolve func(string) string) (target, error) {
	var tried []string
	exists := func(path string) bool {
		tried = append(tried, path)
		info, err := os.Stat(path)
		return err == nil && info.IsDir()
	}
	candidates := []string{name}
	if !filepath.IsAbs(name) {
		if parts := strings.Split(name, "."); len(parts) == 3 && !strings.Contains(name, "/") {
			for _, root := range filepath.SplitList(cmp.Or(o.collectionFolders(), "/usr/share/ansible/collections:~/.ansible/collections")) {
				if exists(filepath.Join(expandHome(root), "ansible_collections", parts[0], parts[1], "roles", parts[2])) {
					return target{role: name}, nil
				}
			}
		}
		candidates = nil
		for _, root := range filepath.SplitList(o.roleFolders()) {
			candidates = append(candidates, filepath.Join(expandHome(root), name), filepath.Join(expandHome(root), "roles", name))
		}
		candidates = append(candidates, resolve(filepath.Join("roles", name)))
		if strings.Contains(name, "/") {
			candidates = append(candidates, resolve(name))
		}
	}
	for _, path := range candidates {
		if exists(path) {
			path, err := filepath.Abs(path)
			return target{role: path}, err
		}
	}
	return target{}, fmt.Errorf("role %s is at none of %s", name, strings.Join(tried, ", "))
}

func (o *Options) roleFolders() string { return cmp.Or(o.rolesPath, os.Getenv("ANSIBLE_ROLES_PATH")) }

func (o *Options) collectionFolders() string {
	return cmp.Or(o.collectionsPath, os.Getenv("ANSIBLE_COLLECTIONS_PATH"))
}

func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	return path
}
