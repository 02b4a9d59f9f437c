package logscan

import (
	"fmt"
	"strings"
	"testing"
)

func TestAuditEventsAreFoundBehindAnyPrefix(t *testing.T) {
	const event = `{"kind":"Event","apiVersion":"audit.k8s.io/v1","auditID":"a","verb":"update","objectRef":{"resource":"pods","name":"p"},` +
		`"responseStatus":{"code":%d,"message":%q},"requestObject":{"status":{"message":%[2]q}}}`
	for name, wrap := range map[string]func(string) string{
		"oc adm node-logs": func(e string) string { return "ip-10-0-1-2.ec2.internal " + e },
		"aws logs tail":    func(e string) string { return "2026-03-04T10:15:01.120000+00:00 kube-apiserver-audit-0a1b2c3d " + e },
		"aws as text":      func(e string) string { return "EVENTS\t3\tkube-apiserver-audit-1\t" + e + "\t1772619301120" },
		"Elasticsearch": func(e string) string {
			return `{"hits":{"hits":[{"_index":"a","_source": ` + strings.ReplaceAll(e, `":`, `": `) + `}]}}`
		},
	} {
		log := wrap(fmt.Sprintf(event, 200, stale)) + "\n" + wrap(fmt.Sprintf(event, 409, stale))
		var conflicts []Conflict
		writes := 0
		err := Scan(strings.NewReader(log), testNow, Sink{Conflict: func(c Conflict) { conflicts = append(conflicts, c) }, Write: func(*Request) { writes++ }})
		if err != nil || writes != 1 || len(conflicts) != 1 || conflicts[0].Request == nil {
			t.Errorf("%s: got %d writes and %+v, with error %v", name, writes, conflicts, err)
		}
	}
}
