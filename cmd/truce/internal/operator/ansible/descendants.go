package ansible

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
)

// descendantGroups returns the process groups of a process's descendants. It finds
// none where there is no /proc, as on macOS.
func descendantGroups(ancestor int) (groups []int) {
	type process struct{ id, parent, group int }
	children := map[int][]process{}
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // The pattern is valid.
	for _, file := range files {
		stat, err := os.ReadFile(file)
		if err != nil {
			continue // The process has ended.
		}
		// The line is "ID (NAME) STATE PARENT GROUP ...", and NAME can hold any character.
		id, _, _ := bytes.Cut(stat, []byte(" "))
		afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
		var (
			p     process
			state string
		)
		if _, err := fmt.Sscan(string(id)+string(afterName), &p.id, &state, &p.parent, &p.group); err == nil {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for queue := children[ancestor]; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		// To kill(2), the groups 0 and 1 would mean the operator's own and all processes.
		if p.group > 1 {
			groups = append(groups, p.group)
		}
		queue = append(queue, children[p.id]...)
		delete(children, p.id)
	}
	return groups
}
