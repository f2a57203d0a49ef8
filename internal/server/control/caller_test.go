//go:build linux

package control

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/api"
)

func TestDescribeCallerReportsLoginUserUnderSudo(t *testing.T) {
	rootCredentials := &unix.Ucred{Pid: int32(os.Getpid())}
	for loginUID, expectedLogin := range map[string]string{"": "", unsetLoginUID: "", "0": "", "1234567": "1234567"} {
		expected := api.Caller{User: "root", PID: os.Getpid(), Login: expectedLogin}
		if actual := *describeCaller(rootCredentials, loginUID); actual != expected {
			t.Errorf("login UID %q: got %+v, expected %+v", loginUID, actual, expected)
		}
	}
}
