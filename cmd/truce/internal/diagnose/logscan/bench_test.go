package logscan

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
)

// ordinaryLog returns about 4 MiB of an operator's log in which one record in
// 200 is a conflict and one in 50 nearly looks like one. The format "conflicts" is
// klog with a conflict in every record.
func ordinaryLog(format string) []byte {
	messages := []string{"Reconciling", "Deployment is up to date", "Waiting for pods to become ready", "Updated status conditions",
		"Successfully synced the service and its endpoints", "Requeueing after backoff", "Observed a new generation"}
	random := rand.New(rand.NewPCG(1, 2))
	var b bytes.Buffer
	for i := 0; b.Len() < 4<<20; i++ {
		name, level, message, failure := "w"+strconv.Itoa(random.IntN(500)), "info", messages[random.IntN(len(messages))], ""
		switch n := random.IntN(200); {
		case n == 0 || format == "conflicts":
			level, message = "error", "Reconciler error"
			failure = fmt.Sprintf("Operation cannot be fulfilled on widgets.shop.example.com %q: %s", name, modified)
		case n == 1:
			message = "Skipping, the bucket '" + name + "' already exists"
		case n <= 4:
			message = "Skipping, the Secret already exists"
		}
		clock := fmt.Sprintf("10:%02d:%02d.%06d", i/6000%60, i/100%60, random.IntN(1e6))
		if format == "audit" {
			b.WriteString(auditLine(i, name, clock, failure))
			continue
		}
		if format == "cri" {
			fmt.Fprintf(&b, "2026-03-04T%sZ stderr F ", clock)
		}
		if format == "stern" {
			fmt.Fprintf(&b, "shop-operator-7d9f-abc%02d manager ", random.IntN(8))
		}
		if format == "klog" || format == "stern" || format == "conflicts" {
			fmt.Fprintf(&b, "%c0304 %s       1 sync.go:88] %q controller=\"widget\" key=\"orchard/%s\" err=%q\n", level[0]-'a'+'A', clock, message, name, failure)
			continue
		}
		fmt.Fprintf(&b, `{"level":%q,"ts":"2026-03-04T%sZ","msg":%q,"controller":"widget","controllerKind":"Widget","namespace":"orchard","name":%q,"reconcileID":"%016x","error":%q}`+"\n",
			level, clock, message, name, random.Uint64(), failure)
	}
	if format == "docker" {
		return []byte(each(func(_ int, line string) string {
			return toJSON(object{"log": line + "\n", "stream": "stderr", "time": collected}, "")
		})(linesOf(b.String())))
	}
	return b.Bytes()
}

// auditLine is an event at level Metadata. Two in three are reads.
func auditLine(i int, name, clock, failure string) string {
	verb, status := []string{"get", "list", "update"}[i%3], `{"code":200}`
	if failure != "" {
		verb, status = "update", fmt.Sprintf(`{"status":"Failure","message":%q,"reason":"Conflict","code":409}`, failure)
	}
	return fmt.Sprintf(auditStart+`v1","level":"Metadata","auditID":"%036d","stage":"ResponseComplete","requestURI":"/apis/shop.example.com/v1/namespaces/orchard/widgets/%s","verb":%q,`+
		`"user":{"username":"system:serviceaccount:shop:operator","groups":["system:serviceaccounts","system:authenticated"]},"sourceIPs":["192.0.2.4"],"userAgent":"manager/v0.0.0 (linux/amd64) kubernetes/$Format",`+
		`"objectRef":{"resource":"widgets","namespace":"orchard","name":%[2]q,"apiGroup":"shop.example.com","apiVersion":"v1","resourceVersion":"%[1]d"},"responseStatus":%[4]s,`+
		`"requestReceivedTimestamp":"2026-03-04T%[5]sZ","stageTimestamp":"2026-03-04T%[5]sZ","annotations":{"authorization.k8s.io/decision":"allow"}}`+"\n", i, name, verb, status, clock)
}

var formats = []string{"json", "klog", "cri", "docker", "stern", "audit", "conflicts"}

func BenchmarkScan(b *testing.B) {
	for _, format := range formats {
		b.Run(format, func(b *testing.B) {
			log := ordinaryLog(format)
			b.SetBytes(int64(len(log)))
			b.ReportAllocs()
			for b.Loop() {
				if err := scanInto(bytes.NewReader(log), Sink{Conflict: func(Conflict) {}}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
