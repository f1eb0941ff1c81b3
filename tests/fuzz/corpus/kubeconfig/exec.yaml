current-context: c
contexts: [{name: c, context: {cluster: k, user: u}}]
clusters: [{name: k, cluster: {server: 'https://[fd00::1]:6443/base', certificate-authority-data: YQ==, proxy-url: 'http://a:b@proxy.example:80', tls-server-name: k}}]
users: [{name: u, user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: ./get, args: [a], env: [{name: A, value: b}], interactiveMode: Never, provideClusterInfo: true}}}]
