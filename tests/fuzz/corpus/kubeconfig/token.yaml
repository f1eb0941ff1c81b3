current-context: c
contexts: [{name: c, context: {cluster: k, user: u}}]
clusters: [{name: k, cluster: {server: 'https://[fd00::1]:6443/base', certificate-authority-data: YQ==, proxy-url: 'http://a:b@proxy.example:80', tls-server-name: k}}]
users: [{name: u, user: {token: t, as: ann, as-groups: [g], as-user-extra: {a/b: [c]}, client-certificate: c.crt, client-key-data: YQ==}}]
