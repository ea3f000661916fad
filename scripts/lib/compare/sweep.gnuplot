# Draws latency and bandwidth against size, from FOLDER/sweep-PLACE.tsv for each word of `places`.
set terminal svg size 900, 310 * words(places) font 'sans-serif,12' background 'white' noenhanced
set datafile separator tab
set multiplot layout words(places), 2
set logscale xy
set autoscale xfix
set xtics ('8 B' 8, '128 B' 128, '4 KiB' 2**12, '128 KiB' 2**17, '4 MiB' 2**22, '64 MiB' 2**26) nomirror
set rmargin 5
set ytics nomirror
unset mytics
set border 3
set grid ytics linecolor '#dddddd' linetype 1
set key autotitle columnheader
set style data lines
set linetype 11 linecolor '#0072b2' linewidth 2
set linetype 12 linecolor '#d55e00' linewidth 2

do for [place in places] {
  file = folder . '/sweep-' . place . '.tsv'
  set title place . ': half a round trip, µs'
  set key top left Left reverse
  plot file using 1:($2 / 1e3) linetype 11 title columnheader(2), \
       '' using 1:($3 / 1e3) linetype 12 title columnheader(3)
  set title place . ': bandwidth, GiB/s'
  set key bottom right Right noreverse
  plot file using 1:($4 / 2.0**30) linetype 11 title columnheader(4), \
       '' using 1:($6 / 2.0**30) linetype 11 dashtype 2 title columnheader(6), \
       '' using 1:($5 / 2.0**30) linetype 12 title columnheader(5)
}
unset multiplot
