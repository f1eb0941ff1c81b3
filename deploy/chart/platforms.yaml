# Where each platform keeps its CNI files, if not in the usual places.
usual:
  mode: own
  binDir: /opt/cni/bin
  confDir: /etc/cni/net.d
  netnsDir: /var/run/netns
gke:
  binDir: /home/kubernetes/bin
k3d: # With k3s before 1.30.11, 1.31.7 and 1.32.3. Later ones are as k3s.
  binDir: /bin
  confDir: /var/lib/rancher/k3s/agent/etc/cni/net.d
k3s:
  binDir: /var/lib/rancher/k3s/data/cni
  confDir: /var/lib/rancher/k3s/agent/etc/cni/net.d
microk8s:
  binDir: /var/snap/microk8s/current/opt/cni/bin
  confDir: /var/snap/microk8s/current/args/cni-network
minikube:
  netnsDir: /var/run/docker/netns
openshift:
  mode: multus
  binDir: /var/lib/cni/bin
  confDir: /etc/cni/multus/net.d
