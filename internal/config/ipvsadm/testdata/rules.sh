# saved.txt is the output of 'ipvsadm-save -n' after these commands, and listed.txt is the
# output of 'ipvsadm -Ln'. Both come from ipvsadm 1.31 on Debian 12 with Linux 6.1, under QEMU.
ipvsadm -A -t 203.0.113.1:80 -s mh -b mh-fallback,mh-port
ipvsadm -a -t 203.0.113.1:80 -r 192.0.2.1 -g
ipvsadm -a -t 203.0.113.1:80 -r 192.0.2.2 -g -w 3
ipvsadm -a -t 203.0.113.1:80 -r 192.0.2.3 -g -w 0
ipvsadm -A -t 203.0.113.1:443 -s wlc -p 600 -M 255.255.255.0
ipvsadm -a -t 203.0.113.1:443 -r 192.0.2.1 -i -x 1000 -y 800
ipvsadm -a -t 203.0.113.1:443 -r 2001:db8:b::1 -i -w 2
ipvsadm -A -u '[2001:db8::1]:53' -s rr -o
ipvsadm -a -u '[2001:db8::1]:53' -r 2001:db8:b::1 -g -w 5
ipvsadm -a -u '[2001:db8::1]:53' -r 2001:db8:b::2 -g -w 1
ipvsadm -A -t 203.0.113.2:0 -s wrr -p
ipvsadm -a -t 203.0.113.2:0 -r 192.0.2.1 -g -w 100000
ipvsadm -a -t 203.0.113.2:0 -r 192.0.2.2 -g -w 50000
ipvsadm -A -t 203.0.113.3:80 -s sh
ipvsadm -a -t 203.0.113.3:80 -r 192.0.2.1 -i --tun-type gue --tun-port 6080
ipvsadm -a -t 203.0.113.3:80 -r 192.0.2.2 -i --tun-type gue --tun-port 5555 --tun-remcsum
ipvsadm -A -t 203.0.113.4:80 -s sh -b sh-port
ipvsadm -a -t 203.0.113.4:80 -r 192.0.2.1 -g
ipvsadm -a -t 203.0.113.4:80 -r 192.0.2.2 -i
ipvsadm -a -t 203.0.113.4:80 -r 192.0.2.3 -i
ipvsadm -a -t 203.0.113.4:80 -r 192.0.2.4 -i --tun-type gre
ipvsadm -a -t 203.0.113.4:80 -r 127.0.0.1 -i
ipvsadm -A -t 203.0.113.5:80 -s lc
ipvsadm -a -t 203.0.113.5:80 -r 192.0.2.1:8080 -m
ipvsadm -a -t 203.0.113.5:80 -r 192.0.2.1:8081 -m
ipvsadm -A -u 203.0.113.6:5060 -s rr -p 60
ipvsadm -A -t '[2001:db8::2]:443' -s mh -p 30 -M 64
ipvsadm -a -t '[2001:db8::2]:443' -r 2001:db8:b::1 -i --tun-type gue --tun-port 6080 --tun-csum
ipvsadm -A --sctp-service 203.0.113.7:3868 -s rr
ipvsadm -a --sctp-service 203.0.113.7:3868 -r 192.0.2.1 -g
ipvsadm -A -f 7 -s rr
ipvsadm -a -f 7 -r 192.0.2.1 -g
ipvsadm -A -f 7 -6 -s rr
ipvsadm -a -f 7 -6 -r 2001:db8:b::1 -g
